"""Feed-forward networks in flax, and the stages that train them with optax."""

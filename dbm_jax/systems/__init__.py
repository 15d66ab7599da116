"""Named recipes.

A recipe takes a `TrainingContext` and returns the node that scores every state in every frame.
The node's parameter `loops` holds each state's self-loop probability. If it has no such parameter,
the trainer estimates one from the alignment.
"""

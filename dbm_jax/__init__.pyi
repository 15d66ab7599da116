from .api import adapt as adapt
from .api import evaluate as evaluate
from .api import load as load
from .api import pretrain as pretrain
from .api import train as train
from .errors import DivergenceError as DivergenceError
from .errors import InputError as InputError
from .hmm.hypotheses import Word as Word
from .recognition.recognizer import Recognizer as Recognizer
from .recognition.transcript import Transcript as Transcript

__version__: str

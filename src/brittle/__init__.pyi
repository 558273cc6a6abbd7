from . import attacks as attacks
from . import threats as threats
from .api.checked import Checked as Checked
from .api.checking import check as check
from .api.comparison import compare as compare
from .api.crafting import attack as attack
from .api.evaluation import evaluate as evaluate
from .api.loading import load as load
from .api.patching import patch as patch
from .api.photos import attack_photos as attack_photos
from .api.result import Result as Result
from .api.template import BaseAttack as BaseAttack
from .api.training import train as train
from .api.verification import verify as verify
from .data.preprocessing import Preprocessing as Preprocessing
from .errors import BrittleError as BrittleError
from .models.judge import Judge as Judge
from .models.loaders import load_model as load_model
from .models.torch.bpda import BPDA as BPDA
from .models.torch.model import Model as Model

__version__: str

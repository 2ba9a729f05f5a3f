from .connection import connect as connect
from .runner import estimate_study as estimate_study
from .runner import run_study as run_study
from .service.client import Client as Client
from .service.server import serve as serve

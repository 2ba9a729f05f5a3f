from .connection import connect as connect
from .runner import run_study as run_study

"""The folder of real models and plans that `make test-corpus` was given."""

import os
from pathlib import Path

CORPUS = Path(os.environ["FX_CORPUS"])
MODELS, PLANS = CORPUS / "models", CORPUS / "plans"

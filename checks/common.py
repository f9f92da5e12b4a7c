"""What the checks agree on: the real model, and where the build is."""

import os
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[1]
BUILD = Path(os.environ.get("CLOTHO_BUILD", ROOT / "target/release"))
TICKETS = ROOT / "crates/envs/data/tickets"

"""The measurements behind the manual's figures. See README.md in this folder."""

import os

# Code compiled by an earlier run would shorten every start. The processes that a benchmark starts inherit this.
os.environ["TF_MARL_CACHE"] = "off"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

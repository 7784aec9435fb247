"""The progress bar."""

import warnings

from tqdm import TqdmWarning

# A notebook without ipywidgets gets a text bar, which is no cause for a warning.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm as tqdm

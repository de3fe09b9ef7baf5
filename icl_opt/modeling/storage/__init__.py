"""State files: the container, and a codec for each part of a model.

The format is described in docs/state-files.md, and every later release must open it. So the
codecs spell out each field by name, and a change to what they write needs a new `VERSION`.
"""

from icl_opt.modeling.storage.state import save_set

__all__ = ["save_set"]

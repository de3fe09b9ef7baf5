"""State files: the container, and a codec for each part of a learner or a solution set.

The format is described in docs/file-format.md, and every later release must open it. So the
codecs spell out each field by name, and a change to what they write needs a new `VERSION`.
"""

from icl_opt.storage.files import load, save

__all__ = ["load", "save"]

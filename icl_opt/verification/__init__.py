"""`verify`: the paper's propositions, checked on a user's tasks."""

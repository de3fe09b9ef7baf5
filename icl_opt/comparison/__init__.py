"""`compare`: several learners on one stream of tasks, and their scores."""

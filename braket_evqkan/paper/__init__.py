"""The paper's tasks, its rival methods and its tables."""

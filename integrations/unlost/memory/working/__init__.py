"""The working context: what stays in view in every prompt."""

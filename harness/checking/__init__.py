"""`check` and `assert_agree`: the passes that they take, and their report."""

"""Where bytes come from and go to: files, pipes and commands."""

"""The commands. `commands` lists them, and `command` says how to declare one."""

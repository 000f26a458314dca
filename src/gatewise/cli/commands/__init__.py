"""One module a command. It defines `command`, or `task_command` to get one for each task."""

"""The benchmark command. `rows` says what is measured, with the tools of `bench` and the audio of `corpus`."""

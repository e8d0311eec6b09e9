"""The two opt-in libraries that load into the job: how each is compiled and switched on."""

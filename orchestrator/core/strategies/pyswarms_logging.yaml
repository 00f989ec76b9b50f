# A logging set-up that changes nothing, for pyswarms to load in place of its own.
version: 1
incremental: true

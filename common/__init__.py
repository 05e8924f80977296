"""What every folder may use: errors, logs, files and processes. Imports nothing else of mmga."""

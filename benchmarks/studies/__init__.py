"""Three studies of the whole toolbox, which fill the tables of docs/studies.md."""

"""From the rows of a study's files to the rows to analyse."""

# metrics.csv in the run folder. It needs no account and sends nothing.
name: csv

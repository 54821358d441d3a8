"""`Runtime` and `Run`: everything that can be done to a run, for every front end."""

"""A job that holds each night's model to a baseline, and the files that set one up."""

"""The test floor's side: sends tester files to a service, and keeps a folder of its maps."""

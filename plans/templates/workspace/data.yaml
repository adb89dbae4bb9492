# A line for each site: its name, a comma, and the path that its data loader is given.
site-a,data/site-a
site-b,data/site-b

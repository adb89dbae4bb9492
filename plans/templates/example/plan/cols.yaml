collaborators: [site-a, site-b]

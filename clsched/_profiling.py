load_profile=profile=None

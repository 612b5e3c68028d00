"""Ask SGLang's own start-up what it makes of a model and its flags on a given card."""

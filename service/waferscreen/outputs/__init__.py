"""What users take away: tables, ink maps, pictures and explanations."""

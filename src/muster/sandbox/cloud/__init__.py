"""The emulated AWS: moto, behind a gateway that enforces IAM and answers the calls on which moto is too lenient."""

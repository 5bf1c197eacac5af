"""The reverse proxy of `sfa-log run --proxy`, which shows us the calls of any language."""

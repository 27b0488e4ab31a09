lockstep_library(text LINKS lockstep_formats pcre2-8 utf8proc)

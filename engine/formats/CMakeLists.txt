lockstep_library(formats LINKS lockstep_tensor nlohmann_json::nlohmann_json)

// Recognising what a failed download leaves under a model file's name.
#pragma once

#include <string_view>

#include "engine/base/file.h"

namespace lockstep {

/// Throws if a file that begins with `start` is empty, a Git LFS pointer or a web page. The
/// InputError does not name the file.
void refuse_failed_download(std::string_view start);
void refuse_failed_download(const InputFile& file);

}  // namespace lockstep

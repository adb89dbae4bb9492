/* Says what a file is, when it is something that people mistake for a model. */
#ifndef FX_CORE_FORMATS_FOREIGN_H
#define FX_CORE_FORMATS_FOREIGN_H

#include "core/base/bytes.h"
#include "core/base/error.h"

/* Fills `err` and returns true if the file's first bytes are recognised. */
bool fx_describe_foreign(fx_span head, fx_error *err);

#endif

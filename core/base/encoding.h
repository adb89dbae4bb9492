/* fx reads text in UTF-8. It decodes nothing else, but names what Windows and editors save. */
#ifndef FX_CORE_BASE_ENCODING_H
#define FX_CORE_BASE_ENCODING_H

#include "core/base/bytes.h"
#include "core/base/error.h"

/* The text after UTF-8's byte order mark, if it starts with one. */
fx_span fx_without_bom(fx_span text);

/* Refuses text that starts as UTF-16 or UTF-32 does, or with a byte order mark. A reader that
 * allows UTF-8's mark drops it first. */
fx_status fx_check_encoding(fx_span text, fx_error *err);

#endif

/* Text that is safe to show in a terminal or a log. */
#ifndef FX_CORE_BASE_PRINTABLE_H
#define FX_CORE_BASE_PRINTABLE_H

#include "core/base/text.h"

typedef struct {
    char text[8192];
} fx_printable;

/* Spells control characters as escapes, and without `unicode` all that is not ASCII. */
const char *fx_make_printable(fx_printable *room, const char *text, bool unicode);
/* The columns that printable text takes. */
size_t fx_text_width(const char *text);
/* Three significant digits; "-" for NaN. */
fx_label fx_format_figure(double value);

#endif

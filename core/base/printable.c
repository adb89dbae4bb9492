/* Escapes text, and measures it. */
#include "core/base/printable.h"

#include <math.h>
#include <stdio.h>
#include <wchar.h>

/* The printable ASCII at the start, which is all of most texts. */
static size_t count_plain(const char *text)
{
    size_t count = 0;
    while (text[count] >= ' ' && text[count] <= '~')
        count++;
    return count;
}

size_t fx_text_width(const char *text)
{
    size_t width = count_plain(text);
    for (fx_cursor rest = fx_cursor_over(fx_span_of(text + width)); rest.left;) {
        int cells = wcwidth((wchar_t)fx_utf8_take(&rest));
        width += cells < 0 ? 1 : (size_t)cells;
    }
    return width;
}

const char *fx_make_printable(fx_printable *room, const char *text, bool unicode)
{
    enum { LONGEST_ESCAPE = sizeof "\\U0010ffff" };
    char *to = room->text;
    const char *full = to + sizeof room->text - LONGEST_ESCAPE - sizeof "...";

    size_t plain = FX_MIN(count_plain(text), (size_t)(full - to));
    to = mempcpy(to, text, plain);
    fx_cursor rest = fx_cursor_over(fx_span_of(text + plain));
    while (rest.left && to < full) {
        const uint8_t *from = rest.data;
        uint32_t point = fx_utf8_take(&rest);
        if (point == '\n' || point == '\t')
            to += snprintf(to, LONGEST_ESCAPE, point == '\n' ? "\\n" : "\\t");
        else if (point == FX_NOT_UTF8 || (point < 0x80 && fx_is_control(point)))
            to += snprintf(to, LONGEST_ESCAPE, "\\x%02x", *from);
        else if (fx_is_control(point) || (point >= 0x80 && !unicode))
            to += snprintf(to, LONGEST_ESCAPE, point > 0xffff ? "\\U%08x" : "\\u%04x", point);
        else
            to = mempcpy(to, from, (size_t)(rest.data - from));
    }
    *to = '\0';
    if (rest.left)
        memcpy(to, "...", sizeof "...");
    return room->text;
}

fx_label fx_format_figure(double value)
{
    if (isnan(value))
        return fx_label_printf("-");
    return fx_label_printf(fabs(value) >= 999.5 && fabs(value) < 1e7 ? "%.0f" : "%.3g", value);
}

/* Tells an encoding by the first characters of a text. */
#include "core/base/encoding.h"

#include <ctype.h>

enum { BYTE_ORDER_MARK = 0xfeff };

fx_span fx_without_bom(fx_span text)
{
    static const char mark[] = "\xef\xbb\xbf";
    return fx_span_starts_with(text, mark)
               ? (fx_span){text.data + strlen(mark), text.size - strlen(mark)}
               : text;
}

/* Zero past the end. */
static uint32_t unit_at(fx_span text, size_t index, size_t width, bool is_big_endian)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < width && (index + 1) * width <= text.size; i++)
        unit = unit << 8 | text.data[index * width + (is_big_endian ? i : width - 1 - i)];
    return unit;
}

static bool is_ascii_text(uint32_t unit)
{
    return unit < 0x7f && (unit >= ' ' || isspace((int)unit));
}

/* By the mark, or else by two ASCII characters, as YAML and JSON tell it. */
static bool has_units_of(fx_span text, size_t width, bool is_big_endian)
{
    uint32_t first = unit_at(text, 0, width, is_big_endian);
    return first == BYTE_ORDER_MARK ||
           (is_ascii_text(first) && is_ascii_text(unit_at(text, 1, width, is_big_endian)));
}

fx_status fx_check_encoding(fx_span text, fx_error *err)
{
    static const char resave[] = "save it as UTF-8, without a byte order mark (BOM)";
    /* The wider first, since UTF-32's mark can start with UTF-16's. */
    for (size_t width = 4; width >= 2; width /= 2)
        if (has_units_of(text, width, false) || has_units_of(text, width, true))
            return fx_fail_with_hint(err, FX_ERR_DATA, resave, "it is text in UTF-%zu", 8 * width);
    if (fx_without_bom(text).size < text.size)
        return fx_fail_with_hint(err, FX_ERR_DATA, resave, "it starts with a byte order mark");
    return FX_OK;
}

/* Reads and decodes text files. */
#include "plans/yaml/source.h"

#include "core/base/encoding.h"
#include "core/base/input.h"
#include "core/base/limits.h"

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

size_t fx_count_characters(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++)
        count += starts_character(text[i]);
    return count;
}

size_t fx_character_size(const char *text)
{
    size_t size = 1;
    while (!starts_character(text[size]))
        size++;
    return size;
}

fx_mark fx_source_mark(const fx_source *source, size_t offset)
{
    fx_mark at = {source, 1, 1, 1};
    for (size_t i = 0; i < offset && i < source->size; i++) {
        at.line += source->text[i] == '\n';
        at.column = source->text[i] == '\n' ? 1 : at.column + starts_character(source->text[i]);
    }
    return at;
}

size_t fx_mark_offset(fx_mark at)
{
    const char *place = at.source->text;
    for (uint32_t line = 1; line < at.line && *place; line++) {
        place += strcspn(place, "\n");
        place += *place == '\n';
    }
    for (uint32_t column = 1; column < at.column && *place; column++)
        place += fx_character_size(place);
    return (size_t)(place - at.source->text);
}

fx_status fx_fail_at(fx_error *err, fx_status st, fx_mark at)
{
    return at.source ? fx_wrap(err, st, "%s:%u:%u", at.source->path, at.line, at.column) : st;
}

fx_status fx_source_decode(fx_source *source, fx_span bytes, fx_arena *arena, fx_mark *failed_at,
                           fx_error *err)
{
    fx_span unmarked = fx_without_bom(bytes);
    fx_cursor rest = fx_cursor_over(unmarked);
    source->had_bom = unmarked.size < bytes.size;
    source->has_other_encoding = fx_check_encoding(unmarked, err) != FX_OK;
    if (source->has_other_encoding) {
        *failed_at = (fx_mark){source, 1, 1, 0};
        return FX_ERR_DATA;
    }

    fx_buf text = {0};
    uint32_t point = '\n';
    while (rest.left) {
        uint32_t before = point;
        point = fx_utf8_take(&rest);
        if (point == FX_NOT_UTF8 || point == 0)
            break;
        if (point != '\n' || before != '\r')
            fx_utf8_append(&text, point == '\r' ? '\n' : point);
    }
    source->size = text.size;
    source->text = text.failed ? NULL : fx_arena_copy(arena, text.data, text.size);
    fx_buf_release(&text);
    if (!source->text)
        return fx_out_of_memory(err);
    if (point != FX_NOT_UTF8 && point != 0)
        return FX_OK;
    *failed_at = fx_source_mark(source, source->size);
    return fx_fail_with_hint(err, FX_ERR_DATA, "save the file as UTF-8 text",
                             point ? "the text is not UTF-8 here"
                                   : "a NUL byte, which is not text");
}

fx_status fx_source_read(fx_source *source, const char *path, fx_arena *arena, fx_mark *failed_at,
                         fx_error *err)
{
    fx_buf bytes = {0};
    *source = (fx_source){.path = fx_arena_strdup(arena, path), .text = ""};
    fx_status st =
        source->path ? fx_read_file(path, FX_MAX_PLAN_SIZE, &bytes, err) : fx_out_of_memory(err);
    if (st == FX_OK)
        st = fx_source_decode(source, fx_buf_span(&bytes), arena, failed_at, err);
    fx_buf_release(&bytes);
    return st;
}

/* Only libyaml's scanner knows what is in brackets and what is in quotes. So it first scans a copy
 * with every doubtful character masked, and its tokens say which of them to respell. */
#include "plans/yaml/respell.h"

#include <ctype.h>
#include <stdlib.h>
#include <yaml.h>

#include "core/base/limits.h"

typedef struct {
    fx_respelling *out;
    const char *text;
    size_t byte, character; /* How far the text has been copied. */
} copier;

static bool is_tight_colon(const char *at)
{
    return at[0] == ':' && at[1] && strchr(",[]{}", at[1]);
}

/* The length of an escape that gives a NUL or a surrogate; zero for any other text. */
static size_t special_escape(const char *at, uint16_t *point)
{
    if (at[0] != '\\' || !at[1] || !strchr("0xuU", at[1]))
        return 0;
    size_t count = at[1] == 'U' ? 8 : at[1] == 'u' ? 4 : at[1] == 'x' ? 2 : 0;
    char digits[9] = "";
    for (size_t i = 0; i < count; i++) {
        digits[i] = at[2 + i];
        if (!isxdigit((unsigned char)digits[i]))
            return 0;
    }
    unsigned long value = strtoul(digits, NULL, 16);
    *point = (uint16_t)value;
    return value == 0 || (value >= 0xd800 && value <= 0xdfff) ? 2 + count : 0;
}

/* Returns false if there was nothing to mask. */
static bool mask(char *text)
{
    bool masked = false;
    for (char *at = text; (at = strpbrk(at, ":\\")); at++) {
        uint16_t point = 0;
        size_t length = special_escape(at, &point);
        if (length && point) {
            memset(at + 2, '0', length - 2);
            masked = true;
        } else if (is_tight_colon(at)) {
            *at = 'x';
            masked = true;
        }
    }
    return masked;
}

static void copy_character(copier *c)
{
    size_t size = fx_character_size(c->text + c->byte);
    fx_buf_append(&c->out->text, c->text + c->byte, size);
    c->byte += size;
    c->character++;
}

static void copy_to(copier *c, size_t end)
{
    while (c->character < end && c->text[c->byte])
        copy_character(c);
}

/* A tight colon can only be its last character, since a comma or a bracket ends it. */
static void copy_plain_in_brackets(copier *c, size_t end)
{
    copy_to(c, end);
    if (!is_tight_colon(c->text + c->byte - 1))
        return;
    size_t index = c->character + c->out->spaces.size / sizeof index;
    fx_buf_append(&c->out->spaces, &index, sizeof index);
    fx_buf_puts(&c->out->text, " ");
}

static void copy_double_quoted(copier *c, size_t end)
{
    while (c->character < end && c->text[c->byte]) {
        const char *at = c->text + c->byte;
        uint16_t point = 0;
        size_t length = special_escape(at, &point);
        if (!length) {
            copy_to(c, c->character + 1 + (*at == '\\'));
            continue;
        }
        fx_buf_append(&c->out->nuls, &point, sizeof point);
        fx_buf_printf(&c->out->text, "%.2s%.*s", at, (int)length - 2, "00000000");
        c->byte += length;
        c->character += length;
    }
}

/* Stops at a syntax error, which the parser will meet again. Returns false if memory runs out. */
static bool copy_tokens(copier *c, const char *masked, size_t size)
{
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        return false;
    yaml_parser_set_input_string(&parser, (const unsigned char *)masked, size);
    yaml_parser_set_encoding(&parser, YAML_UTF8_ENCODING);
    yaml_token_t token;
    int brackets = 0;
    /* Depth slows the scanner, and the reader refuses what is deeper. */
    while (brackets <= FX_MAX_NESTING && yaml_parser_scan(&parser, &token) &&
           token.type != YAML_NO_TOKEN) {
        brackets += token.type == YAML_FLOW_SEQUENCE_START_TOKEN ||
                    token.type == YAML_FLOW_MAPPING_START_TOKEN;
        brackets -= brackets && (token.type == YAML_FLOW_SEQUENCE_END_TOKEN ||
                                 token.type == YAML_FLOW_MAPPING_END_TOKEN);
        if (token.type == YAML_SCALAR_TOKEN) {
            copy_to(c, token.start_mark.index);
            if (token.data.scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE)
                copy_double_quoted(c, token.end_mark.index);
            else if (token.data.scalar.style == YAML_PLAIN_SCALAR_STYLE && brackets)
                copy_plain_in_brackets(c, token.end_mark.index);
        }
        yaml_token_delete(&token);
    }
    bool had_memory = parser.error != YAML_MEMORY_ERROR;
    yaml_parser_delete(&parser);
    return had_memory;
}

fx_status fx_respell(fx_respelling *respelling, const fx_source *source, fx_error *err)
{
    copier c = {.out = respelling, .text = source->text};
    char *masked = strndup(source->text, source->size);
    bool had_memory = masked && (!mask(masked) || copy_tokens(&c, masked, strlen(masked)));
    free(masked);
    fx_buf_append(&respelling->text, source->text + c.byte, source->size - c.byte);
    respelling->text.failed |= !had_memory || respelling->spaces.failed || respelling->nuls.failed;
    return fx_buf_check(&respelling->text, err);
}

void fx_respelling_release(fx_respelling *respelling)
{
    fx_buf_release(&respelling->text);
    fx_buf_release(&respelling->spaces);
    fx_buf_release(&respelling->nuls);
}

size_t fx_respelling_source_index(const fx_respelling *respelling, size_t index)
{
    size_t low = 0, high = respelling->spaces.size / sizeof index;
    while (low < high) {
        size_t middle = (low + high) / 2, space;
        memcpy(&space, respelling->spaces.data + middle * sizeof space, sizeof space);
        if (space < index)
            low = middle + 1;
        else
            high = middle;
    }
    return index - low;
}

void fx_respelling_restore_text(fx_respelling *respelling, fx_span scalar, fx_buf *text)
{
    for (fx_cursor rest = fx_cursor_over(scalar); rest.left;) {
        size_t run = strnlen((const char *)rest.data, rest.left);
        fx_buf_append(text, rest.data, run);
        fx_take(&rest, run);
        if (!rest.left)
            break;
        uint16_t point = 0;
        size_t offset = respelling->nuls_restored++ * sizeof point;
        if (offset < respelling->nuls.size)
            memcpy(&point, respelling->nuls.data + offset, sizeof point);
        fx_utf8_append(text, point);
        fx_take(&rest, 1);
    }
}

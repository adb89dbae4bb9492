/* Builds the outline from libyaml's events. */
#include "plans/yaml/outline.h"

#include <ctype.h>
#include <yaml.h>

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    const fx_source *source;
    uint32_t *offsets; /* libyaml counts characters. */
    size_t characters;
    fx_arena *arena;
    fx_error *err;
} outliner;

static fx_status next_event(outliner *o)
{
    yaml_event_delete(&o->event);
    if (yaml_parser_parse(&o->parser, &o->event))
        return FX_OK;
    return o->parser.error == YAML_MEMORY_ERROR || !o->parser.problem
               ? fx_out_of_memory(o->err)
               : fx_fail_with_hint(o->err, FX_ERR_DATA, "edit it by hand",
                                   "fx cannot edit line %zu: %s", o->parser.problem_mark.line + 1,
                                   o->parser.problem);
}

static size_t offset_of(const outliner *o, yaml_mark_t mark)
{
    return o->offsets[FX_MIN(mark.index, o->characters)];
}

static fx_status keep(outliner *o, const yaml_char_t *text, const char **kept)
{
    *kept = fx_arena_strdup(o->arena, (const char *)text);
    return *kept ? FX_OK : fx_out_of_memory(o->err);
}

static fx_status read_part(outliner *o, fx_part *part);

static fx_status read_collection(outliner *o, fx_part *part)
{
    const yaml_event_t *event = &o->event;
    part->kind = event->type == YAML_MAPPING_START_EVENT ? FX_PART_MAP : FX_PART_LIST;
    part->in_brackets = part->kind == FX_PART_MAP
                            ? event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE
                            : event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE;
    FX_TRY(next_event(o));
    while (event->type != YAML_MAPPING_END_EVENT && event->type != YAML_SEQUENCE_END_EVENT) {
        part->parts = fx_arena_grow(o->arena, part->parts, part->count, sizeof *part);
        if (!part->parts)
            return fx_out_of_memory(o->err);
        FX_TRY(read_part(o, &part->parts[part->count]));
        part->end = part->parts[part->count++].end;
        FX_TRY(next_event(o));
    }
    if (part->in_brackets)
        part->end = offset_of(o, event->end_mark);
    return FX_OK;
}

/* Starts on the part's first event and ends on its last. */
static fx_status read_part(outliner *o, fx_part *part)
{
    const yaml_event_t *event = &o->event;
    *part = (fx_part){.start = offset_of(o, event->start_mark),
                      .end = offset_of(o, event->end_mark),
                      .column = event->start_mark.column,
                      .text = ""};
    if (event->type == YAML_ALIAS_EVENT) {
        part->kind = FX_PART_ALIAS;
        return keep(o, event->data.alias.anchor, &part->text);
    }
    if (event->data.scalar.anchor)
        FX_TRY(keep(o, event->data.scalar.anchor, &part->anchor));
    if (event->type != YAML_SCALAR_EVENT)
        return read_collection(o, part);
    /* A block takes in the empty lines after it. */
    part->is_block = event->data.scalar.style >= YAML_LITERAL_SCALAR_STYLE;
    while (part->is_block && isspace((unsigned char)o->source->text[part->end - 1]))
        part->end--;
    return keep(o, event->data.scalar.value, &part->text);
}

fx_status fx_outline_read(fx_part *root, const fx_source *source, fx_arena *arena, fx_error *err)
{
    outliner o = {.source = source,
                  .offsets = FX_NEW(arena, uint32_t, source->size + 1),
                  .arena = arena,
                  .err = err};
    if (!o.offsets || !yaml_parser_initialize(&o.parser))
        return fx_out_of_memory(err);
    for (size_t at = 0; at < source->size; at += fx_character_size(source->text + at))
        o.offsets[o.characters++] = (uint32_t)at;
    o.offsets[o.characters] = (uint32_t)source->size;
    yaml_parser_set_input_string(&o.parser, (const unsigned char *)source->text, source->size);
    yaml_parser_set_encoding(&o.parser, YAML_UTF8_ENCODING);

    fx_status st = FX_OK;
    for (int i = 0; st == FX_OK && i < 3; i++) /* The stream, the document, and its root. */
        st = next_event(&o);
    if (st == FX_OK)
        st = read_part(&o, root);
    yaml_event_delete(&o.event);
    yaml_parser_delete(&o.parser);
    return st;
}

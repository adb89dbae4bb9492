/* Groups names by their start, with numbers left out of the comparison. A block is a name up to
 * the first part that has a number, and a layer is a name without its last part. */
#include "cli/term/fold.h"

#include <stdlib.h>

enum {
    DEEPEST_TRIED = 8,
    MOST_BLOCKS = 40, /* That are told apart: the layers of a language model are worth a scroll. */
};

typedef struct {
    cli_fold_style style;
    bool takes_any_number; /* Otherwise the 1 in "conv1" is part of a word. */
    const fx_model *model;
    fx_arena *arena;
    bool failed;
} folder;

static const char separators[] = "./";

/* The length of the number that starts at `at`, as in "layers.3" or "dense_3", or zero. */
static size_t number_at(const folder *f, const char *name, size_t at)
{
    size_t length = 0;
    while (name[at + length] >= '0' && name[at + length] <= '9')
        length++;
    if (!length || f->takes_any_number)
        return length;
    bool stands_alone =
        (at == 0 || strchr("./_", name[at - 1])) && strchr(separators, name[at + length]);
    return stands_alone ? length : 0;
}

static size_t end_of_group(const folder *f, const char *name, bool is_block)
{
    size_t end = strcspn(name, separators), seen = 0;
    for (size_t depth = 1; depth < f->style.depth && name[end]; depth++) {
        for (; is_block && seen < end; seen++)
            if (number_at(f, name, seen))
                return end;
        size_t next = end + 1 + strcspn(name + end + 1, separators);
        if (!name[next] && !number_at(f, name, end + 1))
            break;
        end = next;
    }
    return end;
}

/* Takes a byte of the name, or a whole number. All numbers are alike. */
static int take_token(const folder *f, const cli_member *member, size_t *at)
{
    enum { END, NUMBER = 256 };
    if (*at >= member->end)
        return END;
    size_t digits = number_at(f, member->tensor->name, *at);
    *at += FX_MAX(digits, (size_t)1);
    return digits ? NUMBER : (unsigned char)member->tensor->name[*at - 1];
}

static int by_pattern(const void *a, const void *b, void *f)
{
    for (size_t i = 0, j = 0;;) {
        int x = take_token(f, a, &i), y = take_token(f, b, &j);
        if (x != y || !x)
            return x - y;
    }
}

/* Among names of one pattern, this is the order of their numbers. */
static int by_text(const void *left, const void *right, void *unused)
{
    (void)unused;
    const cli_member *a = left, *b = right;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return memcmp(a->tensor->name, b->tensor->name, a->end);
}

static int by_style(const void *left, const void *right, void *order)
{
    const cli_row *a = left, *b = right;
    if (*(cli_order *)order == CLI_BY_NAME)
        return strverscmp(a->members->tensor->name, b->members->tensor->name);
    if (*(cli_order *)order == CLI_BY_SIZE && a->stored_size != b->stored_size)
        return a->stored_size > b->stored_size ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static void append(folder *f, cli_folding *list, cli_row row)
{
    cli_row *rows = fx_arena_grow(f->arena, list->rows, list->count, sizeof row);
    f->failed |= !rows;
    if (rows) {
        list->rows = rows;
        rows[list->count++] = row;
    }
}

static cli_row row_of(const folder *f, cli_member *members, size_t count)
{
    cli_row row = {.members = members, .count = count, .place = SIZE_MAX};
    for (size_t i = 0; i < count; i++) {
        row.values += members[i].tensor->count;
        row.stored_size += members[i].tensor->stored_size;
        row.has_weights |= members[i].tensor->role == FX_ROLE_WEIGHT;
    }
    for (size_t i = 0; i < count; i++)
        if (cli_speaks_for(&row, members[i].tensor))
            row.place = FX_MIN(row.place, (size_t)(members[i].tensor - f->model->tensors));
    return row;
}

/* A row for each run of members that `order` cannot tell apart. */
static cli_folding split(folder *f, const cli_row *whole,
                         int (*order)(const void *, const void *, void *))
{
    cli_folding runs = {0};
    cli_member *members = whole->members;
    qsort_r(members, whole->count, sizeof *members, order, f);
    for (size_t start = 0, end = 1; end <= whole->count; end++) {
        if (end == whole->count || order(&members[start], &members[end], f) != 0) {
            append(f, &runs, row_of(f, members + start, end - start));
            start = end;
        }
    }
    return runs;
}

static cli_folding groups_of(folder *f, const cli_row *whole, bool are_blocks)
{
    for (cli_member *m = whole->members; m < whole->members + whole->count; m++)
        m->end = end_of_group(f, m->tensor->name, are_blocks);
    cli_folding groups = split(f, whole, by_pattern);
    if (groups.count)
        qsort_r(groups.rows, groups.count, sizeof *groups.rows, by_style, &f->style.order);
    return groups;
}

static int compare_numbers(fx_span a, fx_span b)
{
    return a.size != b.size ? (a.size > b.size) - (a.size < b.size)
                            : memcmp(a.data, b.data, a.size);
}

/* Adds the range of the number at which each member's cursor stands, and moves them past it. */
static void add_range(const folder *f, const cli_row *row, size_t *cursors, fx_buf *label)
{
    fx_span least = {0}, most = {0};
    for (size_t i = 0; i < row->count; i++) {
        const char *name = row->members[i].tensor->name;
        fx_span number = {(const uint8_t *)name + cursors[i], number_at(f, name, cursors[i])};
        least = i == 0 || compare_numbers(number, least) < 0 ? number : least;
        most = i == 0 || compare_numbers(number, most) > 0 ? number : most;
        cursors[i] += number.size;
    }
    if (compare_numbers(least, most) == 0)
        fx_buf_append(label, least.data, least.size);
    else
        fx_buf_printf(label, "{%.*s..%.*s}", (int)least.size, (const char *)least.data,
                      (int)most.size, (const char *)most.data);
}

/* The rest of the names, if it is the same in all and says something: ".position_ids". */
static const char *shared_ending(const cli_row *row)
{
    const char *ending = row->members->tensor->name + row->members->end;
    for (const cli_member *m = row->members; m < row->members + row->count; m++)
        if (!fx_streq(m->tensor->name + m->end, ending))
            return "";
    return fx_streq(ending, ".weight") ? "" : ending;
}

/* Names the row and counts its repeats. A part leaves out the name of its block. */
static cli_row described(folder *f, cli_row row)
{
    size_t *cursors = FX_NEW(f->arena, size_t, row.count);
    if (!cursors) {
        f->failed = true;
        return row;
    }
    row.repeats = split(f, &row, by_text).count;
    const char *name = row.members->tensor->name;
    size_t block_end = end_of_group(f, name, true);
    fx_buf label = {0};
    while (cursors[0] < row.members->end) {
        if (row.is_part && cursors[0] == block_end + 1)
            label.size = 0;
        if (number_at(f, name, cursors[0])) {
            add_range(f, &row, cursors, &label);
            continue;
        }
        fx_buf_append(&label, name + cursors[0], 1);
        for (size_t i = 0; i < row.count; i++)
            cursors[i]++;
    }
    const char *ending = shared_ending(&row);
    if (row.is_part && block_end == row.members->end) { /* The block holds these directly. */
        label.size = 0;
        ending = *ending ? ending + 1 : "*";
    }
    row.label =
        fx_arena_printf(f->arena, "%s%s%s", row.is_part ? "  " : "", fx_buf_text(&label), ending);
    f->failed |= label.failed || !row.label;
    fx_buf_release(&label);
    return row;
}

static void add_block(folder *f, cli_folding *folding, cli_row block)
{
    if (f->style.tells_blocks_apart) {
        cli_folding each = split(f, &block, by_text);
        for (size_t i = 0; i < each.count; i++)
            append(f, folding, described(f, each.rows[i]));
        return;
    }
    block = described(f, block);
    cli_folding layers = groups_of(f, &block, false);
    block.has_parts = layers.count > 1;
    if (block.has_parts)
        append(f, folding, block);
    for (size_t i = 0; i < layers.count; i++) {
        layers.rows[i].is_part = block.has_parts;
        append(f, folding, described(f, layers.rows[i]));
    }
}

static cli_folding fold(folder *f)
{
    cli_folding folding = {0};
    cli_row all = {.members = FX_NEW(f->arena, cli_member, f->model->count)};
    f->failed |= !all.members;
    for (; !f->failed && all.count < f->model->count; all.count++)
        all.members[all.count].tensor = &f->model->tensors[all.count];
    if (f->failed)
        return folding;
    cli_folding blocks = groups_of(f, &all, true);
    for (size_t i = 0; i < blocks.count; i++)
        add_block(f, &folding, blocks.rows[i]);
    return folding;
}

/* The deepest folding that fits, or else the shallowest. */
static cli_folding fold_to_fit(folder *f, size_t most_rows)
{
    f->style.depth = 1;
    cli_folding best = fold(f);
    while (best.count <= most_rows && ++f->style.depth <= DEEPEST_TRIED) {
        cli_folding deeper = fold(f);
        if (deeper.count > most_rows)
            break;
        best = deeper;
    }
    return best;
}

fx_status cli_fold(cli_folding *folding, const fx_model *model, cli_fold_style style,
                   fx_arena *arena, fx_error *err)
{
    folder f = {.style = style, .model = model, .arena = arena};
    size_t most_rows = style.tells_blocks_apart ? MOST_BLOCKS : CLI_GLANCE_ROWS;
    if (style.depth) {
        *folding = fold(&f);
        return f.failed ? fx_out_of_memory(err) : FX_OK;
    }
    f.style.depth = DEEPEST_TRIED;
    *folding = style.tells_blocks_apart ? fold(&f) : fold_to_fit(&f, most_rows);
    f.style.tells_blocks_apart = false;
    if (style.tells_blocks_apart && folding->count > most_rows)
        *folding = fold_to_fit(&f, CLI_GLANCE_ROWS);
    f.takes_any_number = true;
    if (folding->count > most_rows)
        *folding = fold_to_fit(&f, CLI_GLANCE_ROWS);
    return f.failed ? fx_out_of_memory(err) : FX_OK;
}

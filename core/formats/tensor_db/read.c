/* When round N ends, OpenFL appends the model that the round began with to the table `tensors`, and
 * that is its proto of round N. The result, round N + 1, replaces `next_round_tensors`, together
 * with whatever else the sites sent. A row is one pickled array. The rows of the chosen round are
 * copied to a spool, so that the run can go on while they are used. */
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/base/spool.h"
#include "core/formats/numpy/pickled.h"
#include "core/formats/tensor_db/database.h"
#include "core/formats/tensor_db/tensor_db.h"

typedef struct {
    const char *name;
    int64_t id;
    uint64_t start, size; /* Of its pickle in the spool. */
    bool is_copied;
} row;

/* The rows of one round of a table. */
typedef struct {
    const char *table;
    int32_t round; /* Or -1. */
    row *rows;
    size_t count;
    fx_arena arena;
} listing;

typedef struct {
    int32_t wanted; /* The newest round that is no later than this is listed. */
    listing past, next;
    fx_tensor_db_summary summary;
    fx_line held;      /* Such as "0 to 3, 5", less the last stretch. */
    int32_t held_from; /* Where that stretch begins. */
    fx_input *spool;
} reading;

static void empty(listing *list, const char *table, int32_t round)
{
    fx_arena_release(&list->arena);
    *list = (listing){.table = table, .round = round};
}

static void end_stretch(reading *r)
{
    if (r->held_from < r->summary.round)
        fx_line_add(&r->held, ", ", "%d to %d", r->held_from, r->summary.round);
    else if (r->summary.round >= 0)
        fx_line_add(&r->held, ", ", "%d", r->summary.round);
}

static fx_status list_row(listing *list, int32_t round, row found, fx_error *err)
{
    /* A round is saved twice if the best and the last model have one path. */
    if (round != list->round || fx_streq(found.name, list->rows[0].name))
        empty(list, list->table, round);
    if (list->count == FX_MAX_TENSORS)
        return fx_reject(err, "it has more than the limit of %d tensors", FX_MAX_TENSORS);
    list->rows = fx_arena_grow(&list->arena, list->rows, list->count, sizeof found);
    found.name = fx_arena_strdup(&list->arena, found.name);
    if (!list->rows || !found.name)
        return fx_out_of_memory(err);
    list->rows[list->count++] = found;
    return FX_OK;
}

static fx_status take_row(reading *r, listing *list, sqlite3_stmt *query, fx_error *err)
{
    bool is_typed = sqlite3_column_type(query, 1) == SQLITE_INTEGER &&
                    sqlite3_column_type(query, 2) == SQLITE_TEXT &&
                    sqlite3_column_type(query, 3) == SQLITE_TEXT;
    int64_t id = sqlite3_column_int64(query, 0), round = sqlite3_column_int64(query, 1);
    const char *name = (const char *)sqlite3_column_text(query, 2),
               *origin = (const char *)sqlite3_column_text(query, 3);
    if (is_typed && !(name && origin))
        return fx_out_of_memory(err);
    if (!is_typed || round < 0 || round > INT32_MAX ||
        strlen(name) != (size_t)sqlite3_column_bytes(query, 2))
        return fx_reject(err, "row %lld of '%s' is malformed", (long long)id, list->table);
    if (list == &r->past &&
        (round < r->summary.round || (list->count && id <= list->rows[list->count - 1].id)))
        return fx_reject(err, "row %lld of '%s' is out of order", (long long)id, list->table);
    /* After a round in which nobody trained, the next tensors are those of an earlier one. */
    if (list == &r->next && round <= r->past.round)
        return FX_OK;

    if (round > r->summary.round) {
        if (round - 1 > r->summary.round) {
            end_stretch(r);
            r->held_from = (int32_t)round;
        }
        r->summary = (fx_tensor_db_summary){(int32_t)round, fx_label_printf("%s", origin)};
    }
    return round <= r->wanted ? list_row(list, (int32_t)round, (row){name, .id = id}, err) : FX_OK;
}

static fx_status scan(reading *r, sqlite3 *db, listing *list, fx_error *err)
{
    sqlite3_stmt *query;
    fx_label text = fx_label_printf("SELECT rowid, round, tensor_name, origin FROM %s NOT INDEXED",
                                    list->table);
    fx_status st = fx_database_check(db, sqlite3_prepare_v2(db, text.text, -1, &query, NULL), err);
    for (int code = SQLITE_ROW; st == FX_OK && code == SQLITE_ROW;) {
        code = sqlite3_step(query);
        st = code == SQLITE_ROW ? take_row(r, list, query, err) : fx_database_check(db, code, err);
    }
    sqlite3_finalize(query);
    return st;
}

static fx_status survey(void *user, sqlite3 *db, uint64_t file_size, fx_error *err)
{
    (void)file_size;
    reading *r = user;
    empty(&r->past, "tensors", -1);
    empty(&r->next, "next_round_tensors", -1);
    r->summary = (fx_tensor_db_summary){.round = -1};
    r->held = (fx_line){""};
    r->held_from = 0;
    FX_TRY(scan(r, db, &r->past, err));
    if (r->summary.round >= 0)
        FX_TRY(scan(r, db, &r->next, err));
    end_stretch(r);
    return FX_OK;
}

static fx_status copy_pickle(reading *r, sqlite3 *db, const char *table, int64_t id, uint64_t room,
                             fx_error *err)
{
    uint8_t piece[64 << 10];
    sqlite3_blob *blob;
    fx_status st =
        fx_database_check(db, sqlite3_blob_open(db, "main", table, "nparray", id, 0, &blob), err);
    int size = sqlite3_blob_bytes(blob);
    if ((uint64_t)size > room)
        st = fx_reject(err, "its tensors are larger than the file");
    for (int done = 0, length; st == FX_OK && done < size; done += length) {
        length = FX_MIN(size - done, (int)sizeof piece);
        st = fx_database_check(db, sqlite3_blob_read(blob, piece, length, done), err);
        if (st == FX_OK)
            st = fx_spool_append(r->spool, piece, (size_t)length, err);
    }
    sqlite3_blob_close(blob);
    return st;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const row *)a)->name, ((const row *)b)->name);
}

static const listing *chosen(const reading *r)
{
    return r->next.count ? &r->next : &r->past;
}

/* Only the past says which tensors are the model's, and in what order. */
static fx_status copy_round(void *user, sqlite3 *db, uint64_t file_size, fx_error *err)
{
    reading *r = user;
    FX_TRY(survey(r, db, file_size, err));
    if (r->summary.round < 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "until one has, the model is the init file",
                                 "it holds no model, since no round has ended yet");
    if (!r->past.count || (r->wanted != INT32_MAX && chosen(r)->round != r->wanted))
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 FX_HINT("choose one of its rounds: %s", r->held.text),
                                 "it does not hold that round");
    if (r->next.count)
        qsort(r->next.rows, r->next.count, sizeof(row), by_name);
    fx_input_release(r->spool);
    FX_TRY(fx_spool_create(r->spool, err));
    for (row *each = r->past.rows; each < r->past.rows + r->past.count; each++) {
        const row *source =
            r->next.count ? bsearch(each, r->next.rows, r->next.count, sizeof(row), by_name) : each;
        if (!source)
            continue;
        each->start = r->spool->size;
        fx_status st =
            copy_pickle(r, db, chosen(r)->table, source->id, file_size - each->start, err);
        FX_TRY(fx_wrap(err, st, "tensor '%.200s'", each->name));
        each->size = r->spool->size - each->start;
        each->is_copied = true;
    }
    return FX_OK;
}

static fx_status add_tensors(fx_model *model, const reading *r, fx_error *err)
{
    size_t unused = r->next.count;
    for (const row *each = r->past.rows; each < r->past.rows + r->past.count; each++) {
        fx_omission unsent = {each->name,
                              "no site sent it, so OpenFL saved nothing after the first round",
                              "take the model from a site, or this tensor from the round before"};
        fx_status st = each->is_copied ? fx_add_lone_pickle(model, each->name, r->spool,
                                                            each->start, each->size, err)
                                       : fx_model_omit(model, unsent, err);
        FX_TRY(fx_wrap(err, st, "tensor '%.200s'", each->name));
        unused -= unused && each->is_copied;
    }
    FX_TRY(fx_model_add_extra(model, (fx_extra){"rounds", r->held.text, false}, err));
    fx_label others =
        fx_label_printf("%zu more tensor%s, such as an optimizer's", unused, fx_plural(unused));
    return unused ? fx_model_add_extra(model, (fx_extra){r->next.table, others.text, false}, err)
                  : FX_OK;
}

/* What is not the number of a round is a round that the file lacks. */
static int32_t wanted_round(const char *select)
{
    if (!select)
        return INT32_MAX;
    char *end;
    long round = strtol(select, &end, 10);
    return end == select || *end || round < 0 || round >= INT32_MAX ? -1 : (int32_t)round;
}

static void release(reading *r)
{
    fx_arena_release(&r->past.arena);
    fx_arena_release(&r->next.arena);
}

static fx_status read_tensor_db(fx_model *model, const fx_read_options *options, fx_error *err)
{
    FX_TRY(fx_model_new(&model->owned, model->path, err));
    reading r = {.wanted = wanted_round(options->select), .spool = &model->owned->input};
    fx_status st = fx_database_read(&model->input, model->path, copy_round, &r, err);
    if (st == FX_OK)
        st = add_tensors(model, &r, err);
    model->round = chosen(&r)->round;
    model->has_round = model->outlives_changes = true;
    model->unwritable = "OpenFL's database";
    release(&r);
    return st;
}

fx_status fx_tensor_db_summarize(const char *path, fx_tensor_db_summary *summary, fx_error *err)
{
    fx_input input = {0};
    reading r = {.wanted = INT32_MAX, .summary.round = -1};
    fx_status st = fx_input_open(&input, path, err);
    if (st == FX_OK && input.size) { /* SQLite makes the file before it writes to it. */
        st = fx_blame_damage(err, fx_database_read(&input, path, survey, &r, err));
        st = fx_wrap(err, st, "cannot read '%s'", path);
    }
    *summary = r.summary;
    release(&r);
    fx_input_release(&input);
    return st;
}

static int probe(fx_span head)
{
    return fx_span_starts_with(head, FX_DATABASE_MAGIC) ? 100 : 0;
}

const fx_format fx_format_tensor_db = {.name = "tensor.db", .probe = probe, .read = read_tensor_db};

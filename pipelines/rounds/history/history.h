/* A run's history: a folder of protos, one for each round, and a log that lists them. Lines are
 * only ever added to the log, and each holds the hash of the one before. fx-history(1) gives the
 * layout. */
#ifndef FX_PIPELINES_ROUNDS_HISTORY_HISTORY_H
#define FX_PIPELINES_ROUNDS_HISTORY_HISTORY_H

#include "core/formats/format.h"
#include "pipelines/pipeline.h"
#include "pipelines/rounds/history/figure.h"

#define FX_HISTORY_LOG "log.txt"
#define FX_HISTORY_SIGNATURE FX_HISTORY_LOG ".minisig"

/* One stored model. */
typedef struct fx_round {
    uint64_t number; /* Of its line in the log. These ascend. */
    int32_t round;
    const char *time; /* UTC, as in 2026-01-31T12:00:00Z. */
    const char *file; /* In the folder. */
    const char *file_hash;
    uint64_t size;
    uint64_t base; /* The number of the one that it is a difference from, or 0. */
    bool is_lossy_difference, is_pruned;
    const char *fingerprint;  /* NULL if the file is encrypted: its note has it then. */
    const char *plan, *label; /* Optional: the plan's hash, and a word such as "best". */
    fx_figure *metrics;
    size_t metric_count;
    uint64_t stated_at, changed_at; /* Offsets of its line, and of the last to amend or prune it. */
} fx_round;

static inline bool fx_round_is_encrypted(const fx_round *round)
{
    return !round->fingerprint;
}

/* A line of the log that is damaged, or does not follow the one before it. */
typedef struct {
    size_t line;
    bool is_damaged;
} fx_log_flaw;

/* Starts as {0}. Release it even after a failure. */
typedef struct {
    const char *folder, *log_path;
    fx_round *rounds;
    size_t count;
    fx_log_flaw *flaws;
    size_t flaw_count;
    uint64_t last_number;
    fx_label head; /* The hash of the last sound line, which stands for the whole log. */

    bool is_locked;
    int lock;
    uint64_t log_size;  /* Up to the end of its last whole line. */
    bool lacks_newline; /* That line does. */
    fx_buf text;        /* The log as it was when opened, with any unfinished line. */
    fx_arena arena;
} fx_history;

/* Reads the log. Having none is an empty history. Readers need no lock, but a round may
 * be pruned at any time. */
fx_status fx_history_open(fx_history *history, const char *folder, fx_error *err);
/* The same for a writer: it makes the folder, and waits for any other writer to be released. */
fx_status fx_history_lock(fx_history *history, const char *folder, fx_error *err);
/* The same for a reader that must see the log and the folder agree. It waits for any writer, and
 * holds off the next until it is unlocked. */
fx_status fx_history_lock_shared(fx_history *history, const char *folder, fx_error *err);
void fx_history_unlock(fx_history *history);
void fx_history_release(fx_history *history);
/* Asks the log as it is now. For a reader that could not open the round. */
bool fx_round_was_pruned_since(const fx_history *history, const fx_round *round);

/* NULL if there is none. */
const fx_round *fx_history_numbered(const fx_history *history, uint64_t number);
/* A round may have been run more than once. `run` counts from 1, and 0 means the latest: one with a
 * label only if the round has no result of its own. */
const fx_round *fx_history_find(const fx_history *history, int32_t round, size_t run);
/* How far the run has come: the round that was stored last, or NULL. A model with a label was only
 * set aside, and does not count. */
const fx_round *fx_history_last(const fx_history *history);
/* Refuses a round that has a file whose line is damaged or gone: a name could mean the wrong run.
 */
fx_status fx_history_check_runs(const fx_history *history, int32_t round, fx_error *err);
/* The round's latest model with that label or, for NULL, with none. */
const fx_round *fx_history_find_labelled(const fx_history *history, int32_t round,
                                         const char *label);
const fx_figure *fx_round_metric(const fx_round *round, const char *name);
/* The differences between it and a whole model, itself included; SIZE_MAX if one is lost. */
size_t fx_history_depth(const fx_history *history, const fx_round *round);

/* A model that is ready to read, and does not need the history any more. Free it even after a
 * failure. */
fx_status fx_history_load(const fx_history *history, const fx_round *round, fx_model **model,
                          const fx_read_options *options, fx_error *err);
/* The same without fx_check_binding, for a caller that checks the values itself. */
fx_status fx_history_link(const fx_history *history, const fx_round *round, fx_model **model,
                          const fx_read_options *options, fx_error *err);
/* Makes a passphrase keep the salt of the last round, so that a reader of all stretches it once. */
fx_status fx_history_keep_salt(const fx_history *history, fx_keyring *audience,
                               const fx_read_options *options, fx_error *err);
/* True if a round's file names the key among those that it is encrypted for. */
bool fx_round_is_for(const fx_model *model, const fx_key *key);
/* The latest round whose model has that checksum, or NULL. One that no key opens is passed over. */
fx_status fx_history_match(const fx_history *history, uint64_t checksum, const fx_round **round,
                           const fx_read_options *options, fx_error *err);

typedef struct {
    const fx_history *history;
    fx_read_options options;
} fx_history_source;

/* Loads that round. It is the `find_elsewhere` of pbuf/bases.h, with an fx_history_source. */
fx_status fx_history_find_base(void *user, uint64_t checksum, fx_model **base, fx_error *err);

typedef struct {
    const fx_model *model; /* Ready to read, with its names indexed. */
    int32_t round;         /* If negative: the next, or the last if this only repeats its adding. */
    const fx_figure *metrics;
    size_t metric_count;
    const char *plan, *label; /* Optional. */
    fx_keyring *audience;     /* To encrypt for; NULL for a plain file. */
    bool must_be_latest;      /* Even if it was read from one of the round's other runs. */
} fx_new_round;

/* The rest needs the lock, and brings `history` up to date, which moves its rounds. */

/* Stores the model exactly. If the round has that very model already, only metrics are added. */
fx_status fx_history_add(fx_history *history, const fx_new_round *request, const fx_round **stored,
                         bool *was_known, const fx_read_options *options, fx_error *err);
/* Gives a stored round more metrics, or other values for some. */
fx_status fx_history_amend(fx_history *history, uint64_t number, const fx_figure *metrics,
                           size_t count, fx_error *err);

/* The nearest name that a line of the log can hold. */
fx_line fx_metric_name(const char *text);
fx_status fx_metric_check(const fx_figure *metric, fx_error *err);

#endif

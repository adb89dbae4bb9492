/* Keeps a ledger as a head that names the key, and entries of one size. */
#include "pipelines/rounds/masks/ledger.h"

#include <fcntl.h>
#include <unistd.h>

#include "core/base/outfile.h"

enum { MAX_LEDGER = 1 << 27 }; /* Over a million rounds. */

typedef struct {
    char magic[8];
    uint8_t id[FX_KEY_ID_SIZE];
} head;

static head head_for(const fx_key *key)
{
    head made = {.magic = "fxused1"};
    memcpy(made.id, key->id, sizeof made.id);
    return made;
}

static uint64_t check_of(const fx_ledger_entry *entry)
{
    fx_span fields = {(const uint8_t *)entry, offsetof(fx_ledger_entry, check)};
    return fx_load(fx_mask_digest_of(fields).bytes, sizeof entry->check);
}

fx_status fx_ledger_create(const char *path, const fx_key *key, fx_error *err)
{
    head made = head_for(key);
    return fx_write_file(path, (fx_outfile_options){.mode = 0600},
                         (fx_span){(const uint8_t *)&made, sizeof made}, err);
}

static fx_status refuse(const fx_ledger *self, const char *fault, fx_error *err)
{
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        "put the key's own, latest ledger there; or else make a new key pair, and a new roster",
        "the ledger '%s' %s, so fx cannot tell which masks the key has used", self->path, fault);
}

fx_status fx_ledger_refuse_as_behind(const fx_ledger *self, const char *lacking, fx_error *err)
{
    return refuse(self, fx_label_printf("is an old copy: it lacks %s", lacking).text, err);
}

fx_status fx_ledger_open(fx_ledger *self, const char *path, const fx_key *key, fx_error *err)
{
    self->path = path;
    FX_TRY(fx_lock_file(&self->lock, path, err));
    if (!self->lock.is_held)
        return refuse(self, "is missing", err);
    if ((fcntl(self->lock.fd, F_GETFL) & O_ACCMODE) != O_RDWR)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "move it to where it can be, and name that in the setting 'ledger'",
            "the ledger '%s' cannot be written", path);
    FX_TRY(fx_read_file(path, MAX_LEDGER, &self->contents, err));
    head due = head_for(key);
    if (self->contents.size < sizeof due || memcmp(self->contents.data, &due, sizeof due) != 0)
        return refuse(self, "is not that of this key", err);

    /* A last entry that is cut short was never synced, so its upload never left. */
    self->entries = (const void *)(self->contents.data + sizeof due);
    self->count = (self->contents.size - sizeof due) / sizeof *self->entries;
    for (size_t i = 0; i < self->count; i++)
        if (self->entries[i].check != check_of(&self->entries[i]))
            return refuse(self, "is damaged", err);
    return FX_OK;
}

const fx_ledger_entry *fx_ledger_find(const fx_ledger *self, const void *context, size_t size)
{
    for (size_t i = 0; i < self->count; i++)
        if (memcmp(self->entries[i].context.bytes, context, size) == 0)
            return &self->entries[i];
    return NULL;
}

static bool went_to_other_roster(const fx_ledger *self, const fx_ledger_entry *entry)
{
    for (size_t i = 0; entry->trained && i < self->count; i++)
        if (self->entries[i].trained == entry->trained &&
            !fx_mask_digest_equal(self->entries[i].roster, entry->roster))
            return true;
    return false;
}

fx_status fx_ledger_record(fx_ledger *self, fx_ledger_entry entry, int32_t round, fx_error *err)
{
    const fx_ledger_entry *earlier = fx_ledger_find(self, &entry.context, sizeof entry.context);
    if (earlier && !fx_mask_digest_equal(earlier->upload, entry.upload))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            "send that upload again, or start a new round at all sites; for a new run from the "
            "same model, all sites set the same 'run=NAME'",
            "this key has masked another update for round %d, and a second under the same mask "
            "would reveal their difference",
            round);
    if (!earlier && went_to_other_roster(self, &entry))
        return fx_fail_with_hint(err, FX_ERR_DATA, "train again, with another seed",
                                 "this model has been sent under another roster, and two sums of "
                                 "the same updates would reveal the sites that only one has");

    entry.check = check_of(&entry);
    off_t end = (off_t)(sizeof(head) + self->count * sizeof entry);
    fx_span bytes = {(const uint8_t *)&entry, sizeof entry};
    /* Whoever wrote an earlier entry may have been killed before the sync. */
    if ((!earlier && !fx_write_all(self->lock.fd, end, bytes)) || fsync(self->lock.fd) != 0)
        return fx_fail_errno(err, FX_ERR_IO, "cannot write the ledger '%s'", self->path);
    return FX_OK;
}

void fx_ledger_release(fx_ledger *self)
{
    fx_lock_release(&self->lock);
    fx_buf_release(&self->contents);
}

//! Every limit on what rollbook reads and keeps.

use rollbook_engine::Period;

/// Bytes kept of each of a step's two output streams. The middle of a longer one is cut, with a marker.
pub const OUTPUT_BYTES: usize = 256 * 1024;

/// Bytes in a listing of members. A longer one is an error, because a cut listing would drop members.
pub const LISTING_BYTES: usize = 256 * 1024 * 1024;

/// Bytes in the name and the value of a variable together. Linux starts no program that has a longer one.
pub const LONGEST_VARIABLE_BYTES: usize = 128 * 1024 - "=\0".len();

/// Times in a row that an action which gets no answer is repeated before a person is asked.
pub const UNANSWERED_REPEATS: u32 = 3;

/// Undelivered notifications of one run. Beyond this, new waits are held back and later sent as one notification.
pub const UNDELIVERED_NOTICES: usize = 32;

/// Waits that one notification spells out.
pub const NOTICE_WAITS: usize = 20;

/// Steps of one member, or of a rollout's `around`, that run at the same time.
pub const PARALLEL_STEPS: usize = 16;

/// Members whose health is read at the same time.
pub const PARALLEL_CHECKS: usize = 32;

/// New ssh connections at once, and polls that are repeated. By default sshd drops handshakes beyond 10, as on a jump host.
pub const PARALLEL_HANDSHAKES: usize = 8;

/// Bad polls in a row after which a member counts as down.
pub const POLLS_TO_CONFIRM: usize = 3;

/// The most members in a fleet that is polled whole before each take.
pub const SMALL_FLEET: usize = 32;

/// Of a larger fleet, the members that were updated last and that are polled before each take. As many of the next
/// members in the queue are polled too.
pub const POLLED_RECENT: usize = 8;

/// Of a larger fleet, the further members that are polled before each take, in turn.
pub const POLLED_IN_TURN: usize = 16;

/// With `last`, a listing is used again for a millisecond for each this many members.
pub const MEMBERS_A_MILLISECOND: usize = 20;
/// A field that differs for more members than this, in one listing after another, is recorded only for the next ones.
pub const VOLATILE_MEMBERS: usize = 32;
/// How many those are, besides twice as many as were taken on the listing before.
pub const MEMBERS_AHEAD: usize = 8;

/// How many members a withdrawal compares besides its own and `min_members`, if the sync has twice as many.
pub const SYNC_SAMPLE: usize = 32;

/// How long after its end a health check, or a grant of a permit, can be acted on.
pub const FRESH_FOR: Period = Period::seconds(5);

/// The fewest events between two checkpoints of a sync or a schedule. A prune drops events only up to a checkpoint.
pub const CHECKPOINT_EVENTS: u64 = 1000;

/// Units of work, each about one operation, that rendering one template may take.
pub const TEMPLATE_FUEL: u64 = 1_000_000;

/// Bytes that rendering one template may read through and write, as when it compares lists.
pub const TEMPLATE_WORK: usize = 256 * 1024 * 1024;

/// The limit of [`TEMPLATE_WORK`] for everything that is rendered while one definition is loaded.
pub const DEFINITION_TEMPLATE_WORK: usize = TEMPLATE_WORK.saturating_mul(16);

/// The limit of [`TEMPLATE_WORK`] for everything that is rendered for a fleet's members at once.
pub const FLEET_TEMPLATE_WORK: usize = TEMPLATE_WORK.saturating_mul(16);

/// Bytes that each member adds to [`FLEET_TEMPLATE_WORK`].
pub const MEMBER_TEMPLATE_WORK: usize = 4096;

/// Names, values and symbols in a Jinja template.
pub const JINJA_TOKENS: usize = 250_000;

/// Bytes in a value that a Jinja template makes, or in its result.
pub const JINJA_VALUE_BYTES: usize = 32 * 1024 * 1024;

/// Bytes in the source of a Go template.
pub const GO_SOURCE_BYTES: usize = 1024 * 1024;

/// Bytes that a Go template may print, or make a value of.
pub const GO_TEMPLATE_BYTES: usize = 16 * 1024 * 1024;

/// Templates that stay compiled, in each language.
pub const COMPILED_TEMPLATES: usize = 1024;
/// Bytes in the longest template that stays compiled.
pub const COMPILED_TEMPLATE_BYTES: usize = 16 << 10;

/// Operators in one expression of a template. Each adds a level to a tree that is walked on the stack.
pub const EXPRESSION_OPERATORS: usize = 200;

/// Bytes in one file of definitions.
pub const DEFINITION_BYTES: usize = 64 * 1024 * 1024;

/// Levels of lists and maps in a document. With [`USE_DEPTH`], it keeps a definition within what JSON readers take.
pub const NESTING: usize = 48;

/// Bytes of memory that the aliases of one file may stand for.
pub const ALIAS_BYTES: usize = 128 * 1024 * 1024;

/// Keys and values in one file of YAML or JSON.
pub const NODES: usize = 12_000_000;

/// Items in one list, keys in one map, or documents in one file.
pub const ITEMS: usize = 1_000_000;

/// Bytes in the files of a definition, with a child counted again at each `use`. A key or a value counts for 40 more.
pub const DEFINITION_MEMORY: usize = 512 * 1024 * 1024;

/// Bytes of an error message about a file. A longer one quotes a very large value, and is cut.
pub const MESSAGE_BYTES: usize = 2000;

/// Levels of definitions below the one that is run.
pub const USE_DEPTH: usize = 8;

/// Steps in a definition, with those of its children.
pub const STEPS: usize = 1_000_000;

/// Rows above the header of a table.
pub const TITLE_ROWS: usize = 10;

/// Members in a list.
pub const MEMBERS: usize = 1_000_000;

/// Bytes of memory in the ids and fields of a list, apart from the kilobyte in which a member keeps its first fields.
pub const LIST_MEMORY: usize = 768 * 1024 * 1024;

/// Bytes of memory that reading a list may take in all. A million members with a few fields come close to it.
pub const LIST_READING_MEMORY: usize = 1792 * 1024 * 1024;

/// Bytes in the name of a field, or in a name in a template.
pub const NAME_BYTES: usize = 1024;

/// Columns in a table. A spreadsheet has no more.
pub const COLUMNS: usize = 16_384;

/// Bytes in a line of an INI inventory.
pub const INI_LINE_BYTES: usize = 4 * 1024 * 1024;

/// Bytes in the stages of an instance's user data. EC2 takes no more.
pub const USER_DATA_BYTES: usize = 16 * 1024;

/// Bytes in a part of a spec that a `create` command also gets as a variable. Linux refuses twice this size.
pub const VARIABLE_BYTES: usize = 64 * 1024;

/// Bytes in the files of a definition's `files`, `copy` and `script` together.
pub const STORED_FILE_BYTES: usize = 16 * 1024 * 1024;

/// The files in `files`, or in a folder that is copied or read as an inventory, and how deep its folders may be nested.
pub const FOLDER_FILES: usize = 10_000;
/// See [`FOLDER_FILES`].
pub const FOLDER_DEPTH: usize = 32;

/// The errors that one reading of a definition reports.
pub const ERRORS: usize = 20;

/// How long a step waits for a host that has answered before, so that a link which drops between two steps fails neither.
pub const UNREACHABLE_BEFORE_START: Period = Period::seconds(60);

//! A report before it has a format. All its text is plain, and each format escapes it.

const MAX_LISTED_LINES: usize = 12;

#[derive(Default)]
pub struct Document {
    pub blocks: Vec<Block>,
}

pub enum Block {
    Heading(String),
    Line(Tone, String),
    Table(Table),
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Plain,
    /// Supporting detail.
    Quiet,
    Good,
    Doubtful,
    Bad,
}

#[derive(Default)]
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns name a row. The rest are figures.
    pub key_columns: usize,
}

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub fn line(&mut self, tone: Tone, text: impl Into<String>) {
        self.blocks.push(Block::Line(tone, text.into()));
    }

    /// A table with no rows is left out.
    pub fn table(&mut self, table: Table) {
        if !table.rows.is_empty() {
            self.blocks.push(Block::Table(table));
        }
    }

    /// The first few of some lines, and how many more there are.
    pub fn list(&mut self, lines: impl IntoIterator<Item = (Tone, String)>) {
        let mut lines = lines.into_iter();
        for (tone, text) in lines.by_ref().take(MAX_LISTED_LINES) {
            self.line(tone, text);
        }
        let more = lines.count();
        if more > 0 {
            self.line(
                Tone::Quiet,
                format!("and {more} more, which --format json lists"),
            );
        }
    }
}

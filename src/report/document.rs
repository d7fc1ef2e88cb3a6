//! A report before it has a format. All its text is plain, and each format escapes it.

const MAX_LISTED_ITEMS: usize = 12;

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
        self.list_groups(lines.into_iter().map(|(tone, text)| (tone, vec![text])));
    }

    /// The same for items that take several lines each.
    pub fn list_groups(&mut self, groups: impl IntoIterator<Item = (Tone, Vec<String>)>) {
        let mut groups = groups.into_iter();
        for (tone, lines) in groups.by_ref().take(MAX_LISTED_ITEMS) {
            for text in lines {
                self.line(tone, text);
            }
        }
        let more = groups.count();
        if more > 0 {
            self.line(
                Tone::Quiet,
                format!("and {more} more, which --format json lists"),
            );
        }
    }
}

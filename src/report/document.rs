//! A report before it has a format. All its text is plain, and each format escapes it.

#[derive(Default)]
pub struct Document(pub Vec<Block>);

pub enum Block {
    Heading(String),
    Line(Tone, String),
    Table(Table),
}

#[derive(Clone, Copy, PartialEq)]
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
    pub keys: usize,
}

impl Document {
    pub fn heading(&mut self, text: impl Into<String>) {
        self.0.push(Block::Heading(text.into()));
    }

    pub fn line(&mut self, tone: Tone, text: impl Into<String>) {
        self.0.push(Block::Line(tone, text.into()));
    }

    pub fn table(&mut self, table: Table) {
        self.0
            .extend((!table.rows.is_empty()).then_some(Block::Table(table)));
    }

    /// The first few of some lines, and how many more there are.
    pub fn lines(&mut self, lines: impl IntoIterator<Item = (Tone, String)>) {
        const MOST: usize = 12;
        let mut lines = lines.into_iter();
        lines
            .by_ref()
            .take(MOST)
            .for_each(|(tone, text)| self.line(tone, text));
        if let more @ 1.. = lines.count() {
            self.line(
                Tone::Quiet,
                format!("and {more} more, which --format json lists"),
            );
        }
    }
}
